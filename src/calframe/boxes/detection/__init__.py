"""Which detections were right, by the rules of COCO and LVIS."""
