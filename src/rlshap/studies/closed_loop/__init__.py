"""Studies of what happens to the return. They play episodes in the simulator."""
