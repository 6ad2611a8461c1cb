// One call with a handler, one with only a cleanup, and one with neither.
extern "C" void may_throw(), caught(), cleaned();

struct Cleanup {
    ~Cleanup() { cleaned(); }
};

extern "C" void guarded() {
    may_throw();
    __asm__ volatile("after_plain: nop");
    try {
        may_throw();
        __asm__ volatile("after_tried: nop");
    } catch (...) {
        caught();
    }
    Cleanup cleanup;
    may_throw();
    __asm__ volatile("after_cleaned: nop");
}
