// Runs a CUDA grid on one x86-64 core, a block at a time. Each thread of the block is a fibre,
// which runs until it finishes or reaches a barrier.
#include <stdint.h>
#include <stdlib.h>

struct Index {
    unsigned x, y, z;
};

extern "C" {
Index threadIdx, blockIdx, blockDim, gridDim;
void switch_stacks(void** save, void* resume);
}

// Saves the registers that a callee must preserve, and continues on another stack.
asm(R"(
    .text
    .globl switch_stacks
switch_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
)");

namespace {

enum Status { LAUNCHED, BAD_SIZE, DEADLOCK };
enum State { RUNNABLE, AT_BLOCK_BARRIER, AT_WARP_BARRIER, FINISHED };

constexpr int MAX_THREADS = 1024, WARP = 32, SAVED_REGISTERS = 6;
constexpr size_t STACK_BYTES = (64 << 10) + 64;  // uneven, so that stacks use different cache sets

struct Fibre {
    void* stack;
    State state;
    unsigned warp_mask;
    uint64_t offered;  // what it holds out to a shuffle
};

Fibre fibres[MAX_THREADS];
int thread_count, current;
void* scheduler_stack;
void (*kernel)(void**);
void** kernel_arguments;

void pause_as(State state) {
    fibres[current].state = state;
    switch_stacks(&fibres[current].stack, scheduler_stack);
}

void run_fibre() {
    kernel(kernel_arguments);
    pause_as(FINISHED);
}

void start_fibres() {
    static char* const stacks = static_cast<char*>(aligned_alloc(64, MAX_THREADS * STACK_BYTES));
    for (int thread = 0; thread < thread_count; ++thread) {
        // As if run_fibre had been called and then switched out, with the alignment of a call.
        void** top = reinterpret_cast<void**>(stacks + (thread + 1) * STACK_BYTES);
        void** stack = top - SAVED_REGISTERS - 2;
        stack[SAVED_REGISTERS] = reinterpret_cast<void*>(run_fibre);
        fibres[thread] = {stack, RUNNABLE, 0, 0};
    }
}

void resume_runnable_fibres(bool reverse) {
    for (int turn = 0; turn < thread_count; ++turn) {
        current = reverse ? thread_count - 1 - turn : turn;
        if (fibres[current].state != RUNNABLE) continue;
        const unsigned row = current / blockDim.x;
        threadIdx = {current % blockDim.x, row % blockDim.y, row / blockDim.y};
        switch_stacks(&scheduler_stack, fibres[current].stack);
    }
}

int count(State state) {
    int total = 0;
    for (int thread = 0; thread < thread_count; ++thread) total += fibres[thread].state == state;
    return total;
}

// Lets the lanes that `thread` waits for go on, if they have all arrived.
bool release_warp(int thread) {
    const int first = thread / WARP * WARP;
    const unsigned mask = fibres[thread].warp_mask;
    auto takes_part = [&](int lane) {
        const int other = first + lane;
        return (mask >> lane & 1) && other < thread_count && fibres[other].state != FINISHED;
    };
    for (int lane = 0; lane < WARP; ++lane) {
        if (takes_part(lane) && fibres[first + lane].state != AT_WARP_BARRIER) return false;
    }
    for (int lane = 0; lane < WARP; ++lane) {
        if (takes_part(lane)) fibres[first + lane].state = RUNNABLE;
    }
    return fibres[thread].state == RUNNABLE;
}

Status run_block(bool reverse) {
    start_fibres();
    for (;;) {
        resume_runnable_fibres(reverse);
        if (count(FINISHED) == thread_count) return LAUNCHED;
        const bool warps_wait = count(AT_WARP_BARRIER) > 0;
        for (int thread = 0; thread < thread_count; ++thread) {
            State& state = fibres[thread].state;
            if (state == AT_WARP_BARRIER) release_warp(thread);
            if (state == AT_BLOCK_BARRIER && !warps_wait) state = RUNNABLE;
        }
        if (count(RUNNABLE) == 0) return DEADLOCK;
    }
}

}  // namespace

extern "C" void __syncthreads() { pause_as(AT_BLOCK_BARRIER); }

extern "C" void sync_warp(unsigned mask) {
    fibres[current].warp_mask = mask;
    pause_as(AT_WARP_BARRIER);
}

extern "C" uint64_t shuffle_bits(unsigned mask, uint64_t bits, int lane) {
    fibres[current].offered = bits;
    sync_warp(mask);
    bits = fibres[current / WARP * WARP + lane].offered;
    sync_warp(mask);  // nobody may offer again before everybody has read
    return bits;
}

extern "C" Status launch(
        void (*entry)(void**), void** arguments, unsigned* sizes, int reverse, unsigned last_blocks) {
    kernel = entry;
    kernel_arguments = arguments;
    gridDim = {sizes[0], sizes[1], sizes[2]};
    blockDim = {sizes[3], sizes[4], sizes[5]};
    thread_count = blockDim.x * blockDim.y * blockDim.z;
    const bool is_empty = !(thread_count && gridDim.x && gridDim.y && gridDim.z);
    if (is_empty || thread_count > MAX_THREADS || gridDim.y > 65535 || gridDim.z > 65535) {
        return BAD_SIZE;
    }
    const unsigned first = last_blocks && last_blocks < gridDim.x ? gridDim.x - last_blocks : 0;
    for (unsigned z = 0; z < gridDim.z; ++z) {
        for (unsigned y = 0; y < gridDim.y; ++y) {
            for (unsigned x = first; x < gridDim.x; ++x) {
                blockIdx = {x, y, z};
                if (reverse) blockIdx = {first + gridDim.x - 1 - x, gridDim.y - 1 - y, z};
                if (const Status status = run_block(reverse)) return status;
            }
        }
    }
    return LAUNCHED;
}
