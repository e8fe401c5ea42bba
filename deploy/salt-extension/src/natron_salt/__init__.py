"""Salt's cloud runner and execution functions, carried out by Natron."""
