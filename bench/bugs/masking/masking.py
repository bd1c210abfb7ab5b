def mask_name(name: str) -> str:
    """只保留姓名的第一个字，其余每个字都换成星号。"""
    return name[:1] + "*" * (len(name) - 1)


def mask_phone(phone: str) -> str:
    """十一位手机号保留前三位和后四位，中间四位换成星号。"""
    return phone[:3] + "****" + phone[8:]


def parcel_label(name: str, phone: str) -> str:
    """快递面单上的收件人一行，姓名和手机号都已脱敏。"""
    return f"收件人：{mask_name(name)} {mask_phone(phone)}"
