"""From stored rows to tables and figures. Nothing here measures anything."""
