"""Did a step slow down, and when?"""
