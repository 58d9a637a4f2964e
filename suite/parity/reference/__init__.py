"""The float64 run that every contender is compared with. It shares no code with any of them."""
