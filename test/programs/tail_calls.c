/* Calls that do not look like calls: direct and indirect tail calls, lazily bound
 * PLT stubs, a retpoline, and a call that only reads the instruction pointer. */

#include <stdlib.h>

static volatile int sink;

static int is_odd(unsigned n);

__attribute__((noipa)) static int is_even(unsigned n)
{
	return n == 0 ? 1 : is_odd(n - 1);
}

__attribute__((noipa)) static int is_odd(unsigned n)
{
	return n == 0 ? 0 : is_even(n - 1);
}

__attribute__((noipa)) static int forward(int (*function)(unsigned), unsigned n)
{
	return function(n);
}

__attribute__((noipa)) static long parse(const char *text)
{
	return strtol(text, NULL, 10);
}

/* Jumps to function(n) with a return that goes elsewhere than to its call. */
int retpoline(unsigned n, int (*function)(unsigned));
__asm__(".pushsection .text\n"
	".type retpoline, @function\n"
	"retpoline:\n"
	"	call 2f\n"
	"1:	pause\n"
	"	jmp 1b\n"
	"2:	mov %rsi, (%rsp)\n"
	"	ret\n"
	".size retpoline, . - retpoline\n"
	".popsection");

void *own_address(void);
__asm__(".pushsection .text\n"
	".type own_address, @function\n"
	"own_address:\n"
	"	call 1f\n"
	"1:	pop %rax\n"
	"	ret\n"
	".size own_address, . - own_address\n"
	".popsection");

int main(void)
{
	for (int i = 0; i < 10; i++) {
		sink += forward(is_even, parse("100"));
		sink += retpoline(7, is_odd);
		sink += own_address() != NULL;
	}
	return sink != 30;
}
