/* Leaves three frames by longjmp, a thousand times. */

#include <setjmp.h>

static jmp_buf landing;
static volatile int jumps, sink;

__attribute__((noipa)) static void inner(void)
{
	jumps++;
	longjmp(landing, 1);
}

__attribute__((noipa)) static void middle(void)
{
	inner();
	sink++;
}

__attribute__((noipa)) static void outer(void)
{
	middle();
	sink++;
}

__attribute__((noipa)) static int afterwards(void)
{
	return sink;
}

int main(void)
{
	setjmp(landing);
	if (jumps < 1000)
		outer();
	return afterwards() != 0;
}
