// Memory traffic as a GPU would see it.
//
// When counting, a thread waits before each access and each jump back to a loop's start, and the lanes that are
// earliest in the program go on together. So a lane that skips an iteration's access waits at the end of that
// iteration, and its next access is not mistaken for its neighbours' present one.
#pragma once

#include "shadow.h"

namespace emulator {

constexpr unsigned SECTOR = 32, BANKS = 32;

// The builtin may call a library that kernels do not link.
inline unsigned count_bits(uint32_t bits) {
    bits -= bits >> 1 & 0x55555555;
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
    return ((bits + (bits >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}

void enter_basic_block(Frame site) {
    Position position;
    locate(position, site);
    Frame* trail = current->trail + position.depth;
    Frame last = trail[0];
    // Another call site means another call, whose first block is no jump back.
    trail[0] = {(Frame*)(position.depth > 1 ? position.calls[1] : 0), site.return_address};
    trail[1] = {};
    if (last.caller == trail[0].caller && site.return_address <= last.return_address) {
        current->step.buffer = nullptr;
        wait(Thread::AT_STEP, {site.caller, last.return_address});
    }
}

void count_distinct(const Step& step, Access access, uint64_t& total) {
    Shadow& shadow = shadows[step.buffer->group];
    uint8_t*& seen = shadow.seen[access];
    if (!seen) seen = allocate<uint8_t>(shadow.span / 8 + 4);
    uint64_t start = place(*step.buffer, step.offset);
    uint32_t word, bits = ((1u << step.size) - 1) << start % 8;
    memcpy(&word, seen + start / 8, 4);
    total += count_bits(bits & ~word);
    word |= bits;
    memcpy(seen + start / 8, &word, 4);
}

// The steps are by lane, and null where a lane takes no part.
void count_global(const Step* const* steps) {
    uintptr_t sectors[WARP];
    uint32_t masks[WARP];
    unsigned count = 0;
    for (unsigned lane = 0; lane < WARP; lane++) {
        const Step* step = steps[lane];
        if (!step || step->buffer->kind == SHARED) continue;
        Tally& tally = step->buffer->tally;
        tally.bytes_requested += step->size;
        if (step->access != WRITE) count_distinct(*step, READ, tally.bytes_read);
        if (step->access != READ) count_distinct(*step, WRITE, tally.bytes_written);

        // An aligned access of at most 16 bytes lies in one sector.
        uintptr_t address = step->buffer->low + step->offset;
        unsigned i = 0;
        while (i < count && sectors[i] != address / SECTOR) i++;
        if (i == count) {
            sectors[count] = address / SECTOR;
            masks[count++] = 0;
            tally.sector_bytes += SECTOR;
        }
        uint32_t bits = ((1u << step->size) - 1) << address % SECTOR;
        tally.warp_bytes += count_bits(bits & ~masks[i]);
        masks[i] |= bits;
    }
}

// One pass serves 128 bytes: a warp of words, half a warp of 8-byte accesses, or a quarter of 16-byte ones.
void count_shared(const Step* const* steps, uint64_t size) {
    unsigned width = size <= 4 ? 4 : size, lanes = 4 * BANKS / width;
    for (unsigned first = 0; first < WARP; first += lanes) {
        uint64_t words[BANKS][WARP];
        unsigned depth[BANKS] = {}, passes = 1;
        for (unsigned lane = first; lane < first + lanes; lane++) {
            const Step* step = steps[lane];
            if (!step || step->buffer->kind != SHARED) continue;
            // Aligned accesses of one width collide in all of their banks or in none.
            uint64_t word = (step->buffer->origin + step->offset) / width;
            unsigned bank = word % lanes, i = 0;
            while (i < depth[bank] && words[bank][i] != word) i++;
            if (i < depth[bank]) continue;
            words[bank][depth[bank]++] = word;
            if (depth[bank] > passes) passes++, step->buffer->tally.bank_conflicts++;
        }
    }
}

// Lets the earliest waiting lanes go on, and counts their access. False if no lane was waiting.
bool take_step(Thread* warp, unsigned lanes) {
    unsigned earliest = 0;
    Thread* leader = nullptr;
    for (unsigned lane = 0; lane < lanes; lane++) {
        if (warp[lane].state != Thread::AT_STEP) continue;
        int order = leader ? compare(warp[lane].position, leader->position) : -1;
        if (order < 0) leader = warp + lane, earliest = 0;
        if (order <= 0) earliest |= 1u << lane;
    }
    if (!leader) return false;
    const Step* steps[WARP] = {};
    for (unsigned lane = 0; lane < lanes; lane++) {
        if (!(earliest >> lane & 1)) continue;
        warp[lane].state = Thread::READY;
        if (warp[lane].step.buffer) steps[lane] = &warp[lane].step;
    }
    if (leader->step.buffer) {
        count_global(steps);
        count_shared(steps, leader->step.size);
    }
    return true;
}

}
