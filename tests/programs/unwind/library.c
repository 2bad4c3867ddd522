void library_entry(void (*callback)(void))
{
    char room[64];
    callback();
    __asm__ volatile("" : : "r"(room) : "memory");
}
