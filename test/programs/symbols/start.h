// For programs without the C library, which are quick to record.
#define KEPT __attribute__((noinline, noipa))

extern volatile int sink;

#ifdef WITH_START
volatile int sink;
int main(void);

__attribute__((force_align_arg_pointer)) void _start(void) {
    int status = main();
    __asm__ volatile("syscall" : : "a"(60), "D"(status));
}
#endif
