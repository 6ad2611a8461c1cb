/* Reads a list of users, and dies of a name that is too long. No C library.
 *
 * The name overwrites every return address on the stack, so a debugger or a
 * core file cannot tell who called whom.
 */

/* Keeps a function whole and under its own name. */
#define FUNCTION __attribute__((noipa)) static
#define INLINED __attribute__((always_inline)) static inline

static const char users[] =
	"ada\n"
	"grace\n"
	"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n"
	"alan\n";

static volatile unsigned hashes;

/* Copies a line, however long it is, and returns its length. */
FUNCTION int copy_line(char *to, const char *from)
{
	int length = 0;

	for (; from[length] != '\n'; length++)
		to[length] = from[length];
	return length;
}

FUNCTION int add_user(const char *line)
{
	char name[16];
	int length = copy_line(name, line);

	hashes += name[0] * length;
	return length;
}

INLINED const char *read_line(const char *line)
{
	return line + add_user(line) + 1;
}

FUNCTION void read_users(const char *text)
{
	while (*text)
		text = read_line(text);
}

__attribute__((noipa)) int main(void)
{
	read_users(users);
	return 0;
}

/* The kernel starts a program with the stack aligned as no call leaves it. */
__attribute__((force_align_arg_pointer, noreturn)) void _start(void)
{
	enum { SYS_EXIT_GROUP = 231 };

	__asm__ volatile("syscall" : : "a"(SYS_EXIT_GROUP), "D"(main()));
	__builtin_unreachable();
}
