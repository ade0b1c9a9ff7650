"""The shipped variant of UDOS: a dense first stage, and SAM's decoder as the refiner."""
