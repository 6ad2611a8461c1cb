/* Three threads that share a lock, and one that still spins when the process ends. */

#include <pthread.h>

enum { WORKERS = 3, ROUNDS = 40 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile long total, spins;

__attribute__((noipa)) static void add(long count)
{
	pthread_mutex_lock(&lock);
	while (count-- > 0)
		total++;
	pthread_mutex_unlock(&lock);
}

static void *work(void *count)
{
	for (int i = 0; i < ROUNDS; i++)
		add((long)count);
	return NULL;
}

static void *spin(void *unused)
{
	while (total > 0)
		spins++;
	return unused;
}

int main(void)
{
	pthread_t workers[WORKERS], spinner;

	for (long i = 0; i < WORKERS; i++)
		pthread_create(&workers[i], NULL, work, (void *)(10 * (i + 1)));
	for (int i = 0; i < WORKERS; i++)
		pthread_join(workers[i], NULL);
	pthread_create(&spinner, NULL, spin, NULL);
	while (spins < 100)
		;
	return total != ROUNDS * (10 + 20 + 30);
}
