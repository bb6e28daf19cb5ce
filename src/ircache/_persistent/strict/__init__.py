"""Recording a DSL's trace, in which the DSL's code counts name by name, as the user's does."""
