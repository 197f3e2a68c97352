// Switching between stacks: by hand on x86-64 Linux, else with ucontext, which makes a system call each time.
#pragma once

#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__) && defined(__linux__) && !defined(FUSER_UCONTEXT)

extern "C" __attribute__((visibility("hidden"))) void emulator_switch(void** from, void* to);
// It leaves by a jump: a return to another stack would always be mispredicted.
asm(R"(
    .pushsection .text
    .globl emulator_switch
    .hidden emulator_switch
emulator_switch:
    pushq %rbp; pushq %rbx; pushq %r12; pushq %r13; pushq %r14; pushq %r15
    movq %rsp, (%rdi)
    movq %rsi, %rsp
    popq %r15; popq %r14; popq %r13; popq %r12; popq %rbx; popq %rbp
    popq %rax
    jmpq *%rax
    .popsection
)");

namespace emulator {

struct Context {
    void* top;

    void prepare(char* stack, size_t size, void (*body)()) {
        void** words = (void**)((uintptr_t)(stack + size) & ~uintptr_t(15));
        words[-2] = (void*)body;  // above six registers, and below a null return address
        top = words - 8;
    }
    void switch_to(Context& other) { emulator_switch(&top, other.top); }
};

}

#else

#include <ucontext.h>

namespace emulator {

struct Context {
    ucontext_t state;

    void prepare(char* stack, size_t size, void (*body)()) {
        getcontext(&state);
        state.uc_stack.ss_sp = stack;
        state.uc_stack.ss_size = size;
        makecontext(&state, body, 0);
    }
    void switch_to(Context& other) { swapcontext(&state, &other.state); }
};

}

#endif
