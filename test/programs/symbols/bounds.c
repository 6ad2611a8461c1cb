// To be stripped: a function without a size, then static ones, one of which ends in a tail call.
#define WITH_START
#include "start.h"

void sizeless(void);
__asm__(".text; .globl sizeless; sizeless: .cfi_startproc; nop; ret; .cfi_endproc");

static KEPT __attribute__((cold)) void seldom(void) { sink = 0; }

static KEPT void target(void) {
    for (int i = 0; i < 30; i++) {
        if (sink == 12) {
            seldom();
            sink += i + 13;
        }
        sink++;
    }
}

static KEPT void passes_on(void) {
    sink = 1;
    target();
}

int main(void) {
    sizeless();
    passes_on();
    return 0;
}
