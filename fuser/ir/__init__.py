"""The program: integer expressions, axes and their transforms, operations, tensors and the Fusion."""
