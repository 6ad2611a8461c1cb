/* Two threads call handle() 20 times each, and then the main thread calls it twice.
 *
 * The 13th call of the second thread also runs rehash(), and the last call of all sleeps for 2 ms.
 */

#include <pthread.h>
#include <time.h>

enum { WORKERS = 2, ROUNDS = 20 };
enum kind { PLAIN, REHASH, SLEEP };

static inline __attribute__((always_inline)) void count_down(volatile int *count)
{
	while (*count > 0)
		--*count;
}

__attribute__((noipa)) static void lookup(void)
{
	count_down(&(volatile int){ 150 });
}

__attribute__((noipa)) static void rehash(void)
{
	count_down(&(volatile int){ 10000 });
}

__attribute__((noipa)) static void wait_for_disk(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = 2000000 }, NULL);
}

__attribute__((noipa)) static int handle(enum kind kind)
{
	lookup();
	if (kind == REHASH)
		rehash();
	if (kind == SLEEP)
		wait_for_disk();
	return 0;
}

static void *work(void *is_second)
{
	for (int round = 1; round <= ROUNDS; round++)
		handle(is_second && round == 13 ? REHASH : PLAIN);
	return NULL;
}

int main(void)
{
	pthread_t workers[WORKERS];

	for (long i = 0; i < WORKERS; i++)
		pthread_create(&workers[i], NULL, work, (void *)i);
	for (int i = 0; i < WORKERS; i++)
		pthread_join(workers[i], NULL);
	return handle(PLAIN) + handle(SLEEP);
}
