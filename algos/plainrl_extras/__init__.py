"""What only some runs need. A script imports one of these modules when a flag, a type or a file asks for it.

They take and return plain values, tensors and Gymnasium's objects, so an old copy of a script works with them.
"""
