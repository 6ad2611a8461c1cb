// A longjmp from deep in a recursion to its outermost level.
#include <setjmp.h>

#include "start.h"

volatile int sink;
static jmp_buf outermost;

static KEPT void landed(void) { sink++; }

static KEPT void descend(int level) {
    if (level == 0 && setjmp(outermost)) {
        landed();
    } else if (level == 3) {
        longjmp(outermost, 1);
    } else {
        descend(level + 1);
    }
    sink++;
}

int main(void) {
    descend(0);
    return 0;
}
