"""The nightly job, which regenerates only the changed records and publishes each snapshot atomically."""
