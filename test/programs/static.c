/* Linked statically: recursion deeper than the return stack, callbacks from
 * the C library, a jump table, a repeated string instruction, and the vdso. */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static volatile int sink;

__attribute__((noipa)) static void descend(int depth)
{
	if (depth > 0)
		descend(depth - 1);
	sink++;
}

__attribute__((noipa)) static void dispatch(int choice)
{
	switch (choice) {
	case 0: sink += 3; break;
	case 1: sink *= 5; break;
	case 2: sink -= 7; break;
	case 3: sink ^= 9; break;
	case 4: sink /= 2; break;
	case 5: sink = 1; break;
	}
}

__attribute__((noipa)) static void clear(char *bytes, unsigned long count)
{
	__asm__ volatile("rep stosb" : "+D"(bytes), "+c"(count) : "a"(0) : "memory");
}

static int compare(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

int main(void)
{
	int numbers[100];
	char text[32];
	struct timespec now;

	descend(100);
	for (int i = 0; i < 100; i++) {
		dispatch(i % 7);
		numbers[i] = i * 37 % 100;
	}
	qsort(numbers, 100, sizeof *numbers, compare);
	clear(text, sizeof text);
	clock_gettime(CLOCK_MONOTONIC, &now);
	return snprintf(text, sizeof text, "%d", numbers[99]) != 2;
}
