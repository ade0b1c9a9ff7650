"""UDOS (Kalluri et al.): predict parts, group them, refine, rank."""
