"""Following objects through a video: key frames are segmented, and masks move between them."""
