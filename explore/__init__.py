"""Questions across designs: sweeps, the planner, system energy models and reports."""
