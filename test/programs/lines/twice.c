/* Only the lines of the calls tell the two copies of bump apart. */

volatile int sink;

__attribute__((always_inline)) static inline void bump(void)
{
	sink++;
}

int main(void)
{
	bump();
	bump();
	return 0;
}
