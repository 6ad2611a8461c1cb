// A library with inlined calls, and a long function that the linker can discard.
volatile int sink;
void elsewhere(void);

static inline void innermost_inlined(void) {
    __asm__ volatile("marker: nop");  // line 6
}

static inline void middle_inlined(void) {
    innermost_inlined();  // line 10
    sink++;
}

static __attribute__((noinline)) void local(void) {
    middle_inlined();  // line 15
}

void exported(void) {
    local();
    elsewhere();
    sink++;
}

__attribute__((visibility("hidden"))) void discarded(void) {
    __asm__ volatile(".fill 0x4000, 1, 0x90");
}
