"""How a family declares its settings and gates, and the schemas that follow from that."""
