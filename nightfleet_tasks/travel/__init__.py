"""Travel: when will a resident go out?"""
