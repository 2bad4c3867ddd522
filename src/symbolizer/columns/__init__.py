"""Arrays, strings and ragged lists: what every table of the library is made of."""
