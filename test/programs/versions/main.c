/* A program in two versions: with -DNEW, it scales more often, and `legacy` gives way to `modern`. */

#define FUNCTION __attribute__((noipa)) static

#ifdef NEW
#define ROUNDS 30
#else
#define ROUNDS 10
#endif

volatile int sink;

void other(int rounds);

/* other.c has a function of this name too. */
FUNCTION void step(void)
{
	sink++;
}

/* In the new version, the compiler makes a copy of this for its one `factor`. */
__attribute__((noinline)) static void scale(int factor)
{
	sink *= factor;
}

#ifdef NEW
FUNCTION void modern(void)
{
	sink = 0;
}
#else
FUNCTION void legacy(void)
{
	sink = 1;
}
#endif

int main(int count, char **arguments)
{
	for (int i = 0; i < 7; i++)
		step();
	other(ROUNDS);
	for (int i = 0; i < ROUNDS; i++)
#ifdef NEW
		scale(3);
	modern();
#else
		scale(count + !arguments);
	legacy();
#endif
	return 0;
}
