/* Code whose counts follow from its source. The tests find a line by the comment at its end. */

#include "square.h"

#define FUNCTION __attribute__((noinline))

static volatile int rounds = 30, total;

FUNCTION static void on_even(int x) { total += x; }
FUNCTION static void on_odd(int x) { total -= 2 * x; }

static void (*volatile handlers[])(int) = { on_even, on_odd, on_odd };

FUNCTION void never(int x)
{
	if (x > 3) /* dead test */
		total = x;
}

FUNCTION void classify(int x)
{
	if (x % 5 == 0) /* test */
		total += triple(x); /* fifth */
	if (x > 1000)
		never(x); /* dead call */
	handlers[x % 3](x); /* dispatch */
	total++;
}

FUNCTION int squares(int n)
{
	int sum = 0;

	for (int i = 0; i < n; i++)
		sum += square_plus(i, total); /* inlined call */
	return sum;
}

int main(void)
{
	for (int i = 0; i < rounds; i++)
		classify(i); /* call */
	total = squares(rounds); /* once */
	return total != 9186;
}
