"""`review --run`: runs the touched tests before and after, on the CPU and on the simulator."""
