/* Evaluates sums by recursive descent, sorts the results and formats them.
 * Errors leave the recursion by longjmp, and signal handlers report progress. */

#include <ctype.h>
#include <search.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))
#define COUNT(array) (sizeof(array) / sizeof *(array))

struct result {
	char *text;
	long value;
};

static const char *const inputs[] = {
	"1+2*3", "((4+5)*(6-(7/(8-7))))", "(((1/0)))", "2*(3+[4*(5+?)])", "-(-(-(17%5)))",
	"27#", "[[(1/(2-2))]+3]*2", "(1+(2+(3+(4", "1000/7/3", "[(9#)*(2+[!])]", "6#+7#",
};

static const char *cursor;
static jmp_buf *on_error;
static sigjmp_buf on_interrupt;
static char message[80];
static volatile sig_atomic_t reports;
static int errors;
static long total;

APART __attribute__((cold)) static void complain(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof message, format, arguments);
	va_end(arguments);
	errors++;
}

APART __attribute__((noreturn)) static void give_up(void)
{
	longjmp(*on_error, 1);
}

/* The steps of a Collatz sequence, by tail calls. */
static long after_odd(long number, long steps);

APART static long after_even(long number, long steps)
{
	if (number <= 1)
		return steps;
	if (number & 1)
		return after_odd(3 * number + 1, steps + 1);
	return after_even(number / 2, steps + 1);
}

APART static long after_odd(long number, long steps)
{
	return after_even(number / 2, steps + 1);
}

static long sum(void);

/* A sum in square brackets is zero if it has an error. Brackets nest. */
APART static long guarded(void)
{
	jmp_buf here, *outer = on_error;
	volatile long value = 0;

	on_error = &here;
	if (!setjmp(here))
		value = sum();
	on_error = outer;
	cursor += strcspn(cursor, "]");
	cursor += *cursor == ']';
	return value;
}

APART static long factor(void)
{
	char *end;
	long value;

	switch (*cursor++) {
	case '-':
		return -factor();
	case '[':
		return guarded();
	case '(':
		value = sum();
		if (*cursor != ')') {
			complain("unclosed at '%s'", cursor);
			give_up();
		}
		cursor++;
		return value;
	}
	if (!isdigit((unsigned char)*--cursor)) {
		complain("unexpected %c", *cursor);
		give_up();
	}
	value = strtol(cursor, &end, 10);
	cursor = end + (*end == '#');
	return *end == '#' ? after_even(value, 0) : value;
}

APART static long product(void)
{
	long value = factor();

	while (*cursor && strchr("*/%", *cursor)) {
		char sign = *cursor++;
		long other = factor();

		if (sign != '*' && !other) {
			complain("%ld divided by zero", value);
			give_up();
		}
		value = sign == '*' ? value * other : sign == '/' ? value / other : value % other;
	}
	return value;
}

APART static long sum(void)
{
	long value = product();

	while (*cursor == '+' || *cursor == '-')
		value += *cursor++ == '+' ? product() : -product();
	return value;
}

static int by_text(const void *left, const void *right)
{
	return strcmp(((const struct result *)left)->text, ((const struct result *)right)->text);
}

static int by_value(const void *left, const void *right)
{
	long a = ((const struct result *)left)->value, b = ((const struct result *)right)->value;

	return a == b ? by_text(left, right) : (a > b) - (a < b);
}

static void add_up(const void *node, VISIT visit, int depth)
{
	if (visit == postorder || visit == leaf)
		total += depth + (*(struct result *const *)node)->value;
}

static void on_signal(int number)
{
	reports += after_even(number + reports, 0) > 0;
	if (number == SIGUSR1)
		raise(SIGUSR2);
	if (number == SIGHUP)
		siglongjmp(on_interrupt, 1);
}

APART static void interrupted_work(void)
{
	if (!sigsetjmp(on_interrupt, 1))
		raise(SIGHUP);
}

static void at_end(void)
{
	snprintf(message, sizeof message, "%d errors, %.2f", errors, total / 7.0);
}

int main(void)
{
	struct result results[3 * COUNT(inputs)];
	void *tree = NULL;

	atexit(at_end);
	signal(SIGUSR1, on_signal);
	signal(SIGUSR2, on_signal);
	signal(SIGHUP, on_signal);
	for (size_t i = 0; i < COUNT(results); i++) {
		cursor = inputs[i % COUNT(inputs)];
		results[i].text = strdup(cursor);
		results[i].value = guarded() * (long)(1 + i / COUNT(inputs));
		if (i % 8 == 0)
			raise(SIGUSR1);
	}
	interrupted_work();
	qsort(results, COUNT(results), sizeof *results, by_value);
	for (size_t i = 0; i < COUNT(results); i++)
		tsearch(&results[i], &tree, by_text);
	twalk(tree, add_up);
	for (size_t i = 0; i < COUNT(results); i++)
		free(results[i].text);
	return !(errors == 15 && reports == 11);
}
