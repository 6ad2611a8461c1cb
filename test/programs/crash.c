/* Dies of a store through a null pointer, two calls deep. */

static int *volatile nowhere;
static volatile int sink;

__attribute__((noipa)) static void store(int *place)
{
	sink++;
	*place = 1;
}

__attribute__((noipa)) static void update(void)
{
	store(nowhere);
	sink++;
}

int main(void)
{
	update();
	return sink;
}
