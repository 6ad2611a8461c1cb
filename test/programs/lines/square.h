#define INLINE static inline __attribute__((always_inline))

int triple(int x);

INLINE int square(int x)
{
	return x * x; /* square */
}

INLINE int square_plus(int x, int offset)
{
	return square(x) + (x == 7 ? triple(offset) : 0); /* square_plus */
}
