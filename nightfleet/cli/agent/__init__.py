"""`nightfleet agent`"""

from nightfleet.cli.folder_group import FolderGroup

agent = FolderGroup(
    __name__, help="Join a fleet, take in records, train by night and predict by day."
)
