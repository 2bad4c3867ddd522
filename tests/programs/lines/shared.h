/* Inline functions that both languages use, so that dwz finds something to share. */
#ifdef __cplusplus
extern "C" {
#endif

extern volatile int sink;
int checksum(const int *values, int count);
int twin_one(int value);
int twin_two(int value);
void give_up(int value) __attribute__((cold));

static inline __attribute__((always_inline)) int innermost(int value)
{
    sink = value; /* mark: innermost */
    return value * 7 + sink;
}

static inline __attribute__((always_inline)) int middle(int value)
{
    return innermost(value + 1) ^ sink; /* mark: middle */
}

#ifdef __cplusplus
}
#endif
