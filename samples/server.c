/* Serves 500 requests, without a C library. Two of them are slow.
 *
 * Request 385 finds the hash table three quarters full, and grows it.
 * Request 256 fills the log, and waits 50 microseconds for a pretended disk.
 * The exit status is 0 if every key was new.
 */

#define REQUESTS 500
#define LOG_SIZE 256

/* Keeps a function whole and under its own name. */
#define FUNCTION __attribute__((noipa)) static

struct table {
	unsigned *slots, size, used;
};

static unsigned small[512], large[2048];
static struct table table = { small, 512, 0 };
static volatile unsigned log_entries[LOG_SIZE];
static unsigned logged;

FUNCTION unsigned parse(unsigned request)
{
	unsigned key = 2166136261;

	for (unsigned i = 0; i < 24 + request % 16; i++)
		key = (key ^ (request >> i % 4 * 2 & 0xff)) * 16777619;
	return key | 1;
}

static inline unsigned first_slot(unsigned key)
{
	return key * 2654435761u >> 16 & (table.size - 1);
}

/* Returns whether the key is new. */
FUNCTION int insert(unsigned key)
{
	unsigned slot = first_slot(key);

	for (; table.slots[slot]; slot = (slot + 1) & (table.size - 1))
		if (table.slots[slot] == key)
			return 0;
	table.slots[slot] = key;
	table.used++;
	return 1;
}

FUNCTION void grow_table(void)
{
	struct table old = table;

	table = (struct table){ large, 2048, 0 };
	for (unsigned slot = 0; slot < old.size; slot++)
		if (old.slots[slot])
			insert(old.slots[slot]);
}

FUNCTION void flush_log(void)
{
	enum { SYS_NANOSLEEP = 35 };
	static const long seconds_and_nanoseconds[] = { 0, 50000 };
	long result = SYS_NANOSLEEP;

	__asm__ volatile("syscall" : "+a"(result) : "D"(seconds_and_nanoseconds), "S"(0) : "rcx", "r11");
	logged = 0;
}

FUNCTION void log_request(unsigned key)
{
	log_entries[logged++] = key;
	if (logged == LOG_SIZE)
		flush_log();
}

FUNCTION int handle(unsigned request)
{
	unsigned key = parse(request);

	if (4 * table.used >= 3 * table.size)
		grow_table();
	int is_new = insert(key);
	log_request(key);
	return is_new;
}

__attribute__((noipa)) int main(void)
{
	int new_keys = 0;

	for (unsigned request = 1; request <= REQUESTS; request++)
		new_keys += handle(request);
	return new_keys != REQUESTS;
}

/* The kernel starts a program with the stack aligned as no call leaves it. */
__attribute__((force_align_arg_pointer, noreturn)) void _start(void)
{
	enum { SYS_EXIT_GROUP = 231 };

	__asm__ volatile("syscall" : : "a"(SYS_EXIT_GROUP), "D"(main()));
	__builtin_unreachable();
}
