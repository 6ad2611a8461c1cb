/* C's ways to leave lines out, for comparing coverage with gcov's. */

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

static volatile int sink, zero;
static jmp_buf escape;

static int cases(int x)
{
	int result = 0;

	switch (x) {
	case 0:
		result = 1;
		break;
	case 1:
		result = 2;
	case 2:
		result += 3;
		break;
	case 3:
		return 9;
	case 4:
		break;
	case 5:
		result = 7;
		break;
	case 6:
		result = 8;
		break;
	default:
		result = -1;
		break;
	}
	return result;
}

static void few_cases(int x)
{
	switch (x) {
	case 1:
		sink++;
		break;
	case 2:
		sink--;
		break;
	default:
		break;
	}
}

static void early(int x)
{
	if (x == 77)
		return;
	if (x > 0) {
		sink = x;
		return;
	}
	sink = 0;
}

static void last_return(int x)
{
	if (x) {
		sink = 1;
	} else {
		sink = 2;
		return;
	}
}

static int loops(int n)
{
	int i = 0, sum = 0;

	while (1) {
		if (++i > n)
			break;
		if (i == 100)
			continue;
		if (i == 200)
			break;
		if (i & 1)
			continue;
		sum += i;
	}
	for (i = 0;
	     i < zero;
	     i++)
		sum--;
	for (i = 0; i < n; i++) {
		if (zero) {
			sum++;
			continue;
		}
	}
	while (zero)
		sum++;
	do {
		if (n)
			break;
		sum++;
	} while (zero);
	return sum;
}

static int jumps(int x)
{
	if (x < 0)
		goto fail;
	if (x > 0)
		goto done;
	sink = 5;
fail:
	sink = 6;
done:
	return x;
}

static int conditions(int a, int b)
{
	int c = a > 0 ?
		cases(a) :
		cases(-a);

	if (a == 1 ||
	    b == 2 ||
	    cases(b))
		c++;
	else if (b)
		c--;
	else
		c = 0;
	return a == 9 &&
	       cases(c);
}

static int sum_of(int count, ...)
{
	va_list list;
	int sum = 0, copy[count + 1];

	va_start(list, count);
	while (count--)
		sum += copy[count] = va_arg(list, int);
	va_end(list);
	return sum;
}

static int with_array(int size)
{
	for (int i = 0; i < size; i++) {
		int array[size];

		array[0] = i;
		if (array[0] == 7)
			return 3;
	}
	return 0;
}

static int depth(int n)
{
	if (n == 0)
		longjmp(escape, 1);
	depth(n - 1);
	sink++;
	return n;
}

void unused(void)
{
	sink = loops(3);
}

static void leave(int status)
{
	if (zero)
		return;
	exit(status);
}

int main(void)
{
	sink = cases(0) + cases(2) + cases(4) + cases(50);
	few_cases(1);
	early(1);
	last_return(1);
	sink = loops(4) + jumps(1) + conditions(1, 0) + sum_of(2, 3, 4) + with_array(3);
	if (setjmp(escape) == 0) {
		depth(2);
		sink = 8;
	}
	leave(0);
	sink = 9;
	return 1;
}
