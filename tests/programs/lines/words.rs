use std::collections::HashMap;

fn main() {
    let mut counts = HashMap::new();
    for word in std::env::args().flat_map(|a| a.split('/').map(str::to_owned).collect::<Vec<_>>()) {
        *counts.entry(word).or_insert(0usize) += 1;
    }
    let mut sorted: Vec<_> = counts.into_iter().collect();
    sorted.sort();
    println!("{:?}", sorted);
}
