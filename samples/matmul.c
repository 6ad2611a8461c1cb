/* Multiplies two 100x100 matrices of doubles, without a C library.
 *
 * matmul() does one multiplication and one addition for each of the 100^3
 * triples (i, k, j): exactly 2,000,000 floating-point operations.
 * The exit status is 0 if the product is right.
 */

#define N 100

/* Keeps a function whole and under its own name. */
#define FUNCTION __attribute__((noipa)) static

typedef double matrix[N][N];

static matrix a, b, c;

FUNCTION void fill_row(double *row, int first)
{
	for (int j = 0; j < N; j++)
		row[j] = first + j;
}

/* Sets m[i][j] to step * i + j. */
FUNCTION void fill(matrix m, int step)
{
	for (int i = 0; i < N; i++)
		fill_row(m[i], step * i);
}

/* Adds left * right to product. */
FUNCTION void matmul(double product[restrict N][N], matrix left, matrix right)
{
	for (int i = 0; i < N; i++)
		for (int k = 0; k < N; k++)
			for (int j = 0; j < N; j++)
				product[i][j] += left[i][k] * right[k][j];
}

FUNCTION double sum_row(const double *row)
{
	double sum = 0;

	for (int j = 0; j < N; j++)
		sum += row[j];
	return sum;
}

FUNCTION double checksum(matrix m)
{
	double sum = 0;

	for (int i = 0; i < N; i++)
		sum += sum_row(m[i]);
	return sum;
}

__attribute__((noipa)) int main(void)
{
	fill(a, 1);
	fill(b, 2);
	matmul(c, a, b);
	return checksum(c) != 16368000000.0;
}

/* The kernel starts a program with the stack aligned as no call leaves it. */
__attribute__((force_align_arg_pointer, noreturn)) void _start(void)
{
	enum { SYS_EXIT_GROUP = 231 };

	__asm__ volatile("syscall" : : "a"(SYS_EXIT_GROUP), "D"(main()));
	__builtin_unreachable();
}
