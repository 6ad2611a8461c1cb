/* The libraries for dlopen.c: two functions at one offset, chosen by -DCOLLATZ. */

int plugin(int n)
{
	volatile int result = 0;

#ifdef COLLATZ
	for (; n != 1; result++)
		n = n % 2 ? 3 * n + 1 : n / 2;
#else
	while (n > 0)
		result += n--;
#endif
	return result;
}
