extern volatile int sink;

__attribute__((noipa)) static void step(void)
{
	sink += 2;
}

void other(int rounds)
{
	for (int i = 0; i < rounds; i++)
		step();
}
