// Needs no library, so that it builds for any target.
#include "shared.h"

#define INLINE inline __attribute__((always_inline))

namespace geometry {
namespace {
struct Ruler {
    int unit;
    INLINE int measure(int length) const { return middle(length) * unit; }
};
} // namespace

template <typename Number> struct Box {
    Number width, height;
    INLINE Number area() const { return width * innermost(height); }
    __attribute__((noinline)) Number grow(Number by);
};

template <typename Number> Number Box<Number>::grow(Number by)
{
    width += by;
    return area() + Ruler{3}.measure(width);
}

template <typename Step> INLINE int repeat(int times, Step step)
{
    int total = 0;
    while (times--)
        total += step(times);
    return total;
}
} // namespace geometry

int main(int count, char **)
{
    int values[] = {sink, count, sink + 2};
    geometry::Box<int> box{count, sink};
    geometry::Box<long> large{sink, count};
    int total = geometry::repeat(count, [&](int i) { return box.grow(i) + twin_one(i); });
    total += checksum(values, sink) + twin_two(count) + large.grow(total);
    return total == 12345;
}
