// Memory that lasts for one launch. A fault abandons fibers without unwinding, so nothing here has a destructor.
#pragma once

#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

namespace emulator {

[[noreturn]] void give_up(const char* reason);

struct Mapping {
    Mapping* next;
    size_t size;
};
Mapping* mappings;

// Zeros that cost nothing until they are touched.
template <class T> T* allocate(size_t count) {
    size_t size = count * sizeof(T) + 64;
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) give_up("there is not enough memory");
#ifdef MADV_NOHUGEPAGE
    madvise(memory, size, MADV_NOHUGEPAGE);  // stacks and shadows are sparse
#endif
    *(Mapping*)memory = {mappings, size};
    mappings = (Mapping*)memory;
    return (T*)((char*)memory + 64);
}

void release_storage() {
    while (Mapping* mapping = mappings) {
        mappings = mapping->next;
        munmap(mapping, mapping->size);
    }
}

template <class T> struct List {
    T* items;
    size_t size, capacity;

    void push(const T& item) {
        if (size == capacity) {
            T* larger = allocate<T>(capacity = 4 * capacity + 1024);
            if (size) memcpy(larger, items, size * sizeof(T));
            items = larger;
        }
        items[size++] = item;
    }
};

}
