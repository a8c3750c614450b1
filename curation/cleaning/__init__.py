"""Who is who: calibration, produce, drop, merge and the label map."""
