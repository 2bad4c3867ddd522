package main

var sink int

func leaf(value int) int {
	sink += value
	return sink * 7
}

func branch(value int) int {
	return leaf(value+1) ^ sink
}

//go:noinline
func trunk(count int) int {
	total := 0
	for i := 0; i < count; i++ {
		total += branch(i)
	}
	return total
}

func main() {
	println(trunk(sink + 3))
}
