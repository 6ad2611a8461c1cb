/* Linked into counted.c's program, or a library of it. */

static volatile int factor = 3;

__attribute__((noinline)) static int on_even(int x)
{
	return x * factor; /* namesake */
}

int triple(int x)
{
	if (x < 0)
		return on_even(-x) + 1; /* negative */
	return on_even(x) - factor + 3; /* triple */
}
