"""The labelling code that batch runs, studies and the dock share.

`jobs` prepares an image for a model, `driver` labels its tiles and post-processes the result, and
`keys` defines when cached labels are current.
"""
