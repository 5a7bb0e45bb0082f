"""`api validate`: takes one API on one release from finding its tests to the evidence."""
