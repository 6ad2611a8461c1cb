// Calls the functions of chosen.c.
volatile int sink;
void direct(void), exported(void), listed(void), cloned(void);

int main(void) {
    for (int i = 0; i < 2; i++) direct();
    for (int i = 0; i < 3; i++) exported();
    for (int i = 0; i < 4; i++) listed();
    for (int i = 0; i < 5; i++) cloned();
    return 0;
}
