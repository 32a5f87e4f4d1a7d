"""`nightfleet coordinator`"""

from nightfleet.cli.folder_group import FolderGroup

coordinator = FolderGroup(__name__, help="Set up, run and watch the coordinator.")
